"""`mvcn predict` and `mvcn add` on a GPU, beside a timm script with 12 workers and autocast.

    python benchmarks/gpu.py [--rehearse]

Predicts 15,000 photos with ResNet-18. Then adds five classes with SigLIP and 5,000 unlabelled photos, where the script
only runs both networks on those. The weights are random and the photos drawn, so nothing is downloaded. Times are of
whole processes, which take turns. The target is a ratio below 1. No figure is recorded yet, so only an error fails it.
`--rehearse` tries the same on the CPU, with tiny models and a few photos.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import timm
import tokenizers
import torch
import transformers
from scale import write_images

from mvcn_fast import Classifier

MVCN, SCRIPT = [sys.executable, "-m", "mvcn_fast"], [sys.executable, Path(__file__).with_name("timm_gpu_script.py")]
TINY = {"hidden_size": 12, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def write_siglip(folder, side, sizes):
    """Without `sizes`, it has the shape of google/siglip-base-patch16-224. Its tokenizer spells words out."""
    letters = {letter: at for at, letter in enumerate(["<unk>", "</s>", *map(chr, range(32, 127))])}
    speller = tokenizers.Tokenizer(tokenizers.models.BPE(letters, [], unk_token="<unk>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=speller, pad_token="</s>")
    images = transformers.SiglipImageProcessor(size={"height": side, "width": side})
    transformers.SiglipProcessor(images, tokenizer).save_pretrained(folder)
    text = {**sizes, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.SiglipConfig(text_config=text, vision_config={**sizes, "image_size": side})
    transformers.SiglipModel(config).save_pretrained(folder)
    return folder


def seconds(command):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(root, rehearse):
    if rehearse:
        device, arch, second, side, many, unlabelled, runs = "cpu", "test_resnet", "test_vit", 32, 24, 12, 1
    else:
        device, arch, second, side = "cuda", "resnet18", "vit_base_patch16_siglip_224", 224
        many, unlabelled, runs = 15_000, 5_000, 3
    print("A rehearsal on the CPU, whose times mean nothing." if rehearse else torch.cuda.get_device_name())
    torch.manual_seed(0)
    model = timm.create_model(arch, pretrained_cfg_overlay={"input_size": (3, side, side)})
    Classifier.load(model).save(base := root / "base")
    siglip = write_siglip(root / "siglip", side, TINY if rehearse else {})
    photos, unsorted, new = (
        write_images(root / name, count, 5, (500, 375), 128, name)
        for name, count in {"photos": many, "unsorted": unlabelled, "new": 25}.items()
    )
    adding = ["--second-backbone", siglip, "--unlabelled", unsorted, "-o", root / "added", "--overwrite"]
    works = {
        f"`mvcn predict`, {many:,} photos": (["predict", base, photos], [photos]),
        f"`mvcn add`, SigLIP and {unlabelled:,} unlabelled": (["add", base, new, *adding], [unsorted, second]),
    }
    print("\n| work | seconds | the script's | ratio |\n|---|--:|--:|--:|")
    for name, (ours, theirs) in works.items():
        commands = [*MVCN, *ours, "--device", device], [*SCRIPT, device, base, *theirs]
        own, other = map(median, zip(*([seconds(each) for each in commands] for _ in range(runs)), strict=True))
        print(f"| {name} | {own:.1f} | {other:.1f} | {own / other:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    with TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().rehearse)
