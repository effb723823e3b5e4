import random

import onnx

from growdet.inference.export_metadata import onnx_metadata

ENTRIES = {"names": "écrou 猫" * 5000, "empty": "", "": "no key"}


def serialised():
    model = onnx.helper.make_model(
        onnx.helper.make_graph([], "graph", [], []), model_version=-1, doc_string="a"
    )
    onnx.helper.set_model_props(model, ENTRIES)
    return model.SerializeToString()


def test_it_reads_what_onnx_wrote():
    assert onnx_metadata(serialised()) == ENTRIES


def test_cut_files_and_noise_give_no_false_entry():
    rng, content = random.Random(0), serialised()
    for _ in range(500):
        assert onnx_metadata(content[: rng.randrange(len(content))]).items() <= ENTRIES.items()
        assert not any(onnx_metadata(rng.randbytes(rng.randrange(100))))
