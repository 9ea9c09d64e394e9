import torch
import torchio as tio

STEPS = 90


def main():
    torch.manual_seed(0)
    subjects = [tio.Subject(scan=tio.ScalarImage(tensor=torch.rand(1, 80, 80, 64))) for _ in range(6)]
    augment = tio.Compose([tio.RandomFlip(axes=(0, 1)), tio.RandomNoise(), tio.ZNormalization()])
    dataset = tio.SubjectsDataset(subjects * (STEPS // len(subjects)), transform=augment)
    total = 0.0
    for batch in tio.SubjectsLoader(dataset, batch_size=1):
        total += batch["scan"][tio.DATA].max().item()
    print(f"mean peak {total / STEPS:.2f}")


if __name__ == "__main__":
    main()
