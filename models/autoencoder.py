"""An autoencoder that squeezes scikit-learn's 8 x 8 digits into four numbers, better than PCA."""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

CODE = 4


class Autoencoder(nn.Module):
    def __init__(self, pixels: int, width: int = 48) -> None:
        self.encoder = nn.Sequential(nn.Linear(pixels, width), nn.SiLU(), nn.Linear(width, CODE))
        self.decoder = nn.Sequential(nn.Linear(CODE, width), nn.SiLU(), nn.Linear(width, pixels))

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        return self.decoder(self.encoder(x)).sigmoid()


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    x, test_x = train_test_split(load_digits().data / 16, train_size=1280, random_state=seed)
    model = Autoencoder(x.shape[1])
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    history = tb.fit(
        model, x, x, loss=nn.mse_loss, optimizer=optimizer, epochs=80, batch_size=64, seed=seed
    )
    pca = PCA(CODE).fit(x)
    return {
        "backend": history.backend,
        "test error": nn.mse_loss(model(test_x), test_x).item(),
        "PCA's error": nn.mse_loss(pca.inverse_transform(pca.transform(test_x)), test_x).item(),
    }


if __name__ == "__main__":
    print(train())
