"""The note on each template's canvas, in Markdown: what to change."""

PHOTO = "Drop your photo on **Load Image**."
SEGMENTER = "Once only, press **Download** on **Load Segmenter** (149 MiB)."
DRAW = (
    "In **Prompt Editor**, drag a box or click the subject. Shift-click what to leave out. "
    "With nothing drawn, the main subject is taken."
)
RUN = "Press **Run**."

STEPS = {
    "convert_checkpoint": [
        "In **Open Checkpoint**, choose your *.pth*, *.ckpt* or other file from *models*.",
        "In **Save Checkpoint**, name the *.safetensors* file. It goes into *output*.",
        f"{RUN} Read its warnings before you delete the original: they say what was left out.",
    ],
    "cutout": [
        PHOTO,
        "Right-click it, open the **mask editor**, paint over all of the subject, and save. "
        "Keep close to the outline: **Matte** finds the fine edge.",
        f"{RUN} Leave *invert_mask* off, unless the mask is your file's own transparency.",
    ],
    "cutout_by_clicking": [SEGMENTER, PHOTO, DRAW, RUN],
    "cutout_sdmatte": [
        "Once only, press **Download** on **Load Segmenter** (149 MiB) and on "
        "**Load Matting Model** (4.8 GiB).",
        PHOTO,
        DRAW,
        f"{RUN} For glass or smoke, turn on *transparent* in **Matte**.",
    ],
    "dequantize_and_sample": [
        "In the three **Open Checkpoint** nodes, choose your model and its text encoders.",
        "Choose your VAE in **Load VAE**. For a model other than Flux, change *type* in "
        "**To Clip**, and the sampler's settings.",
        f"Write your prompt. {RUN}",
    ],
    "fit_workflow": [
        "In the three **Open Checkpoint** nodes, choose your model, text encoder and VAE. "
        "An all-in-one checkpoint needs only the first: delete the others.",
        "In **Fit Workflow**, set the size of your image or video.",
        f"{RUN} Nothing is loaded. To ask about another card, set *vram*.",
    ],
    "inspect_and_fit": [
        "In **Open Checkpoint**, choose a model file or folder from *models*.",
        "In **Fit**, set *vram* and *ram* to your machine's.",
        f"{RUN} Only the headers are read, so it is quick.",
    ],
    "load_lora": [
        "Choose your model in **Load Checkpoint**, and a LoRA made for it in **Load LoRA**.",
        "Write your prompt in **Concatenate Text**, which puts the trigger words before it.",
        f"{RUN} **Load LoRA** shows how many of its layers took effect.",
    ],
    "plan_and_reshard": [
        "In **Open Checkpoint**, choose a language model's folder from *models*.",
        "In **Plan Training**, set your *accelerator* and how many *devices* you have.",
        f"{RUN} **Reshard** writes a whole copy into *output*. Mute it to see only the plan.",
    ],
    "product_shot": [
        f"{PHOTO} A plain, evenly lit backdrop needs no download.",
        f"Set the *colour*, the size and the *margin* in **Composite**. {RUN}",
        "For shadows, metal or a busy backdrop, press **Download** (149 MiB) on the purple "
        "**Load Segmenter**. That also switches it on, as Ctrl+B does.",
    ],
    "quantize_to_fp8": [
        "In **Open Checkpoint**, choose your diffusion model.",
        "In **Save Checkpoint**, name the result.",
        f"{RUN} Then press R: the file is in *output/diffusion_models*, where "
        "**Load Diffusion Model** and **Open Checkpoint** find it.",
    ],
    "quantize_to_gguf": [
        "In **Open Checkpoint**, choose your diffusion model. In **Save Checkpoint**, name the "
        "result.",
        "In **Quantize**, choose a *format*. Or choose *gguf-fit*, and type a *size* such as 10GB.",
        f"{RUN} Then press R: the file is in *output/diffusion_models*, where "
        "**Open Checkpoint** finds it for **To Model**.",
    ],
    "refine_background_removal": [
        "Put ComfyUI's *birefnet.safetensors* into *models/background_removal*, press R, and "
        "choose it in **Load Background Removal Model**. An older ComfyUI lacks that node.",
        PHOTO,
        RUN,
    ],
}


def note_for(template: str) -> str:
    return "\n".join(f"{number}. {step}" for number, step in enumerate(STEPS[template], 1))
