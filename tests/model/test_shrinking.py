import jax
import numpy as np
import onnx

from fopro_jax.model.to_onnx import shrinking
from fopro_jax.model.to_onnx.running import run
from fopro_jax.model.to_onnx.samples import painted
from fopro_jax.model.to_onnx.translation import translate
from fopro_jax.model.traceable import any_images


def test_a_plan_spends_as_many_bits_as_its_limit_allows():
    rng, images = np.random.default_rng(0), [painted(40, 30, 99)[None]]
    first, inner, head, bias = (
        rng.standard_normal(shape, np.float32) for shape in ((3, 512), (512, 512), (512, 9), 512)
    )

    def network(images):
        features = jax.nn.relu(images.mean(axis=1) / 128 @ first + bias) @ inner
        return {"features": features, "logits": features @ head}

    whole = translate(network, images=any_images())
    ((exact,),), limit = run(whole, ["logits"], images), 10**6
    for blocks, tolerance in ([], 0.03), ([128], 0.1), ([256], 0.1):
        model = onnx.ModelProto.FromString(whole.SerializeToString())
        plan = shrinking.plan(model, "features", limit)
        assert list(plan.values()) == blocks
        shrinking.shrink(model, plan)
        onnx.checker.check_model(model, full_check=True)
        ((rounded,),) = run(model, ["logits"], images)
        assert np.linalg.norm(rounded - exact) < tolerance * np.linalg.norm(exact)
        assert model.ByteSize() < limit
        limit = model.ByteSize()
