"""Sparse autoencoders in PyTorch, as peers. Each has unit atoms, a sparse decoder and Adam.

TopK is that of Gao et al. (2024), BatchTopK that of Bussmann, Leask and Nanda (2024), and the
matching-pursuit one that of Costa et al. (2025).
"""

import time

import torch
from torch.nn import functional


class TopK(torch.nn.Module):
    def __init__(self, n_features, n_atoms, n_nonzero):
        super().__init__()
        atoms = functional.normalize(torch.randn(n_atoms, n_features))
        self.atoms, self.encoder = torch.nn.Parameter(atoms), torch.nn.Parameter(atoms.clone())
        self.bias, self.n_nonzero = torch.nn.Parameter(torch.zeros(n_atoms)), n_nonzero

    def choose(self, scores):
        """Return the rows and the atoms of the entries that are kept, row by row."""
        atoms = scores.topk(self.n_nonzero, sorted=False).indices
        return torch.arange(len(scores)).repeat_interleave(self.n_nonzero), atoms.ravel()

    def forward(self, X):
        with torch.no_grad():
            rows, atoms = self.choose(torch.addmm(self.bias, X, self.encoder.T))
        # Computing the kept entries again keeps the backward pass sparse.
        coefs = (X[rows] * functional.embedding(atoms, self.encoder)).sum(1) + self.bias[atoms]
        starts = torch.searchsorted(rows, torch.arange(len(X)))
        return functional.embedding_bag(
            atoms, self.atoms, starts, mode="sum", per_sample_weights=coefs.relu()
        )


class BatchTopK(TopK):
    def choose(self, scores):
        # A shortlist for each row is far faster than ranking the whole batch.
        values, atoms = scores.topk(4 * self.n_nonzero, sorted=False)
        kept = values.ravel().topk(self.n_nonzero * len(scores), sorted=False).indices.sort().values
        return kept // values.shape[1], atoms.ravel()[kept]


class MatchingPursuit(TopK):
    def forward(self, X):
        with torch.no_grad():
            rest, chosen = X.clone(), []
            for _ in range(self.n_nonzero):
                coefs, best = (rest @ self.atoms.T).max(dim=1)
                rest -= coefs.relu()[:, None] * self.atoms[best]
                chosen.append(best)
        rest = X
        for atoms in functional.embedding(torch.stack(chosen), self.atoms):
            rest = rest - (rest * atoms).sum(1, keepdim=True).relu() * atoms
        return X - rest


KINDS = TopK, BatchTopK, MatchingPursuit


def train(kind, X, n_atoms, n_nonzero, learning_rate, seconds):
    """Train for a time, with a rate that falls to zero in its last fifth."""
    torch.manual_seed(0)
    X, model = torch.asarray(X), kind(X.shape[1], n_atoms, n_nonzero)
    optimizer, start = torch.optim.Adam(model.parameters(), fused=True), time.perf_counter()
    while (left := 1 - (time.perf_counter() - start) / seconds) > 0:
        optimizer.param_groups[0]["lr"] = learning_rate * min(5 * left, 1)
        batch = X[torch.randint(len(X), (512,))]
        optimizer.zero_grad()
        functional.mse_loss(model(batch), batch, reduction="sum").backward()
        optimizer.step()
        model.atoms.data = functional.normalize(model.atoms.data)
    return model.requires_grad_(False)
