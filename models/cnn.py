"""A small convolutional network that reads scikit-learn's 8 x 8 digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),  # 8 channels of 8 x 8
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3),  # 16 channels of 2 x 2
        nn.Flatten(),
        nn.BatchNorm1d(64),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(64, 10),
    )


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    digits = load_digits()
    x, test_x, y, test_y = train_test_split(
        digits.images[:, None] / 16, digits.target, train_size=1280, random_state=seed
    )
    model, epochs = network(), 20
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    history = tb.fit(
        model,
        x,
        y,
        loss=nn.cross_entropy,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=32,
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs),
        seed=seed,
    )
    accuracy = (model.eval()(test_x).argmax(1) == test_y).mean().item()
    return {"backend": history.backend, "test accuracy": accuracy}


if __name__ == "__main__":
    print(train())
