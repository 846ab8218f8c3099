def test_a_console_error_of_ours_is_noticed(classic):
    classic.page.evaluate("console.error('Weightsmith went wrong'); console.error('Not ours')")
    classic.settle()
    assert "Weightsmith went wrong" in classic.errors.pop()
