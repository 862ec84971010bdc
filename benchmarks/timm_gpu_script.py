"""What we have to beat on a GPU: python benchmarks/timm_gpu_script.py DEVICE MODEL_FOLDER PHOTOS [SECOND_TIMM_NAME]"""

import sys

import timm
import torch
from torchvision.datasets import ImageFolder

if __name__ == "__main__":
    device, folder, photos, *second = sys.argv[1:]
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).to(device).eval()
    config = timm.data.resolve_model_data_config(model)
    others = [timm.create_model(name, img_size=config["input_size"][-1]).to(device).eval() for name in second]
    files = ImageFolder(photos, timm.data.create_transform(**config))
    rows, features = [], []
    with torch.inference_mode(), torch.autocast(device):
        for images, _ in torch.utils.data.DataLoader(files, 128, num_workers=12, pin_memory=device == "cuda"):
            images = images.to(device, non_blocking=True)
            rows.append(model(images).softmax(1).argmax(1))
            features += [other(images) for other in others]
    for (file, _), row in zip(files.samples, torch.cat(rows).tolist(), strict=True):
        print(file, model.pretrained_cfg["label_names"][row], sep="\t")
