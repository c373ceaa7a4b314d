import pytest

np = pytest.importorskip("numpy")

from support.tiny_model import write_encoder  # noqa: E402
from talaria.memory.embeddings.encoders import ENCODERS  # noqa: E402

TOKENS = [5, 9, 2, 30, 7, 11, 9, 21]
EXPECTED = {  # each token's first dimension, from transformers 5.27 with the same weights
    "bert": [0.567, 0.584, 1.022, 0.924, 0.751, 0.665, 0.598, 0.661],
    "xlm-roberta": [0.522, 0.664, 1.027, 0.918, 0.808, 0.728, 0.626, 0.669],
    "modernbert": [-0.349, -1.518, -0.377, -0.35, -0.587, -0.984, -1.698, -1.434],
}


@pytest.mark.parametrize("kind", ENCODERS)
def test_encoder_output_matches_transformers_regardless_of_batch(tmp_path, kind):
    encode = ENCODERS[kind](write_encoder(tmp_path, kind, 3), tmp_path / "model.safetensors")
    for batch in ([TOKENS], [[3], TOKENS, [4] * 20]):
        previous_layer, last_layer = encode(batch)[batch.index(TOKENS)]
        assert last_layer[:, 0] == pytest.approx(EXPECTED[kind], abs=0.002)
        assert previous_layer.shape == last_layer.shape
        assert not np.allclose(previous_layer, last_layer)


def test_truncated_weights_file_is_named_in_the_error(tmp_path):
    config = write_encoder(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"model\.safetensors is truncated"):
        ENCODERS["bert"](config, file)
