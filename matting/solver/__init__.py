"""The subject's edge: from a mask or a trimap to an alpha, with no network."""
