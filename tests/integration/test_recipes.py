"""The parts of the recipes that a wrong model would not betray."""

import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

pytestmark = pytest.mark.integration


def networks():
    from recipes.cells import networks as cells
    from recipes.hemosiderin import network as macrophages
    from recipes.tissue import networks as tissue

    return {
        "nuclei": cells.NucleusNet,
        "lymphocytes": cells.LymphocyteNet,
        "macrophages": macrophages.MacrophageNet,
        "breast_tissue": tissue.TissueNet,
    }


@pytest.mark.parametrize("name", ["nuclei", "lymphocytes", "macrophages", "breast_tissue"])
def test_the_shipped_halo_covers_all_that_decides_a_tile(name, monkeypatch):
    import torch

    from slidemeter.inference.manifest_file import load_model

    # A maximum passes a gradient to one pixel only, and depends on all nine.
    monkeypatch.setattr(torch.nn.functional, "max_pool2d", torch.nn.functional.avg_pool2d)
    model, network = load_model(name), networks()[name]().double().eval()
    for weights in network.parameters():
        weights.data = weights.data.abs() + 0.01
    image = torch.full((1, 3, 352, 32), 250.0, dtype=torch.double, requires_grad=True)
    maps = network(image)
    maps = maps[0] if isinstance(maps, tuple) else maps
    step = 352 // maps.shape[-2]
    margin_px = (
        model.growth_margin_px if model.task == "instances" else model.suppression_um / model.mpp
    )
    margin = int(np.ceil(margin_px / step))
    maps[..., 160 // step - margin : 176 // step + margin, :].sum().backward()
    seen = image.grad[0, 0].any(dim=1).nonzero()
    assert (
        model.halo_px - 2 * model.stride_px
        < max(160 - seen.min(), seen.max() + 1 - 176)
        <= model.halo_px
    )


def test_a_view_reads_images_and_labels_of_different_scales_alike():
    import torch
    from recipes.atlas import Atlas, View

    random = np.random.default_rng(0)
    images = [random.integers(0, 256, shape, np.uint8) for shape in [(9, 14, 2), (30, 11, 2)]]
    mpps, places_um = [0.5, 0.25], random.uniform(0, 2.7, (2, 5, 5, 2)).astype(np.float32)
    found = Atlas.of(images, mpps).smooth(View(torch.arange(2), torch.from_numpy(places_um)))
    for image, mpp, places, own in zip(images, mpps, places_um, found, strict=True):
        at = np.moveaxis(places[..., ::-1] / mpp - 0.5, 2, 0)
        expected = ndimage.map_coordinates(image[..., 1] / 255, at, order=1, mode="nearest")
        np.testing.assert_allclose(own[1], expected, atol=1e-4)


def test_simulated_compression_loses_about_as_much_as_jpeg():
    import torch
    from recipes.variation import compressed

    from slidemeter.slides.drawn import draw_tissue

    rgb, losses = draw_tissue(256, 256).rgb[::2, ::2], []
    for quality, subsampling in ((97, 0), (40, 2)):
        Image.fromarray(rgb).save(
            file := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling
        )
        losses.append(np.abs(np.asarray(Image.open(file), float) - rgb).mean())
    torch.manual_seed(0)
    crops = torch.from_numpy(rgb / np.float32(255)).permute(2, 0, 1).expand(16, -1, -1, -1)
    assert losses[0] < 255 * (compressed(crops) - crops).abs().mean() < losses[1]


def test_no_patient_is_in_two_folds_and_evaluation_sets_are_in_none(data):
    from recipes.datasets import FOLDS, SETS, read_samples

    samples = read_samples(data, ["nucls", "bcss", "bcss_more"])
    patients = [{each.patient for each in samples if each.fold == fold} for fold in range(FOLDS)]
    assert all(patients)
    assert not any(one & other for one, other in combinations(patients, 2))
    assert not {"monuseg", "cryonuseg", "canine_mct", "htt_feedback"} & {*SETS}


def test_a_stopped_training_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    import torch
    from recipes import loop
    from recipes.optimisers import adamw

    monkeypatch.setattr(loop, "RESUMABLE_EVERY_S", 0)

    def trained(name, stop_at=None):
        torch.manual_seed(0)
        network, calls = torch.nn.Linear(2, 1), []

        def loss():
            calls.append(1)
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            return (network(torch.ones(2)) - 5).square().sum()

        optimiser = adamw((each, 0.1) for each in network.parameters())
        loop.train(network, loss, [optimiser], 10, tmp_path / name)
        return network.weight.tolist(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        trained("cut.pt", stop_at=5)
    whole, _ = trained("whole.pt")
    assert trained("cut.pt") == (whole, 6)
    assert trained("cut.pt") == (whole, 0)
