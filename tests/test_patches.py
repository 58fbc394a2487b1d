import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.fft import dctn
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from skdropml import SparseCoder, patches
from skdropml.patches import denoise, restore, sample_patches
from tests.memory import peak_bytes

COSINES = dctn(np.eye(64).reshape(64, 8, 8), axes=(1, 2), norm="ortho").reshape(64, 64).T


def waves(*shape):
    return np.sin(sum(axis / (2 + i) for i, axis in enumerate(np.indices(shape))))


def test_samples_are_distinct_patches_less_their_means(rng):
    image = rng.random((6, 7, 3))
    every = extract_patches_2d(image, (2, 3))
    every = (every - every.mean(axis=(1, 2), keepdims=True)).reshape(25, -1)
    found = sample_patches(np.moveaxis(image, 2, 0), (2, 3), 25, channel_axis=0)
    assert_allclose(found[found[:, 0].argsort()], every[every[:, 0].argsort()])


def test_restoring_in_strips_is_the_mean_of_all_coded_patches(rng, monkeypatch):
    image, coder = rng.random((30, 21)), SparseCoder(COSINES, transform_n_nonzero_coefs=5)
    every = extract_patches_2d(image, (8, 8)).reshape(-1, 64)
    means = every.mean(axis=1, keepdims=True)
    fits = coder.inverse_transform(coder.transform(every - means)) + means
    monkeypatch.setattr(patches, "_ENTRIES_AT_ONCE", 640)
    assert_allclose(
        restore(image, coder, 8), reconstruct_from_patches_2d(fits.reshape(-1, 8, 8), (30, 21))
    )
    assert not coder.sparse_output


@pytest.mark.parametrize("step", [3, 20])
def test_any_step_reaches_every_pixel(step, rng):
    image = rng.integers(256, size=(3, 19, 23), dtype=np.uint8)
    found = restore(image, SparseCoder(transform_alpha=0), 4, step=step, channel_axis=0)
    assert_allclose(found, image, atol=1e-9)


def test_holes_larger_than_a_patch_are_filled_from_their_edges(rng):
    image = waves(60, 60)
    holed = np.where(rng.random(image.shape) < 0.3, np.nan, image)
    holed[20:40, 20:40] = np.nan
    atoms = np.linalg.svd(sample_patches(image, 8, 500, random_state=0))[2][:2]
    filled = restore(holed, SparseCoder(atoms, transform_alpha=1e-3), 8)
    assert np.sqrt(np.mean(np.square(filled - image)[20:40, 20:40])) < 0.5 * image.std()
    assert np.abs(filled - image)[:12].max() < 0.1


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [((4000,), None), ((70, 70), None), ((3, 50, 50), 0), ((18, 18, 18), None)],
)
def test_denoising_in_any_dimension_and_unit(shape, channel_axis, rng):
    clean = 128 + 60 * waves(*shape)
    noisy = (clean + 15 * rng.normal(size=shape)).round().astype(np.uint8)
    found = denoise(noisy, 15, channel_axis=channel_axis, random_state=0)
    assert np.std(found - clean) < 6
    small = denoise(noisy / 256, 15 / 256, channel_axis=channel_axis, random_state=0)
    assert_allclose(256 * small, found, atol=1e-6)


def test_tiny_flat_and_noiseless_arrays(rng):
    assert_array_equal(denoise(np.full((3, 5), 7), 1), np.full((3, 5), 7))
    assert_allclose(denoise(image := rng.random((20, 20)), 0), image)


def test_memory_beyond_the_output_follows_the_pixels_and_not_the_patches(capsys):
    image, coder = waves(900, 900), SparseCoder(COSINES, transform_n_nonzero_coefs=1)
    restore(image[:9], coder, 8)
    assert peak_bytes(lambda: restore(image, coder, 8, verbose=True)) < image.nbytes * 64 / 4
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("array", "shape", "message"),
    [
        (np.ones((5, 20)), 8, "smaller than patch_shape"),
        (np.ones((20, 20, 3)), (8, 8), "channel_axis"),
        (np.ones((20, 20)), 4, "16"),
        (np.full((20, 20), np.nan), 8, "all NaN"),
        (np.full((20, 20), np.inf), 8, "infinity"),
    ],
)
def test_refusals(array, shape, message):
    with pytest.raises(ValueError, match=message):
        restore(array, SparseCoder(COSINES), shape)


def test_denoising_fills_every_other_sample(rng):
    clean = np.sin(np.arange(3000) / 8)
    holed = np.where(np.arange(3000) % 2, clean + 0.05 * rng.normal(size=3000), np.nan)
    assert np.std(denoise(holed, 0.05, random_state=0) - clean) < 0.07
