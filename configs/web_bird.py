r"""FoPro on Web-Bird, tested on CUB-200-2011. K follows the colon; K=0 needs no --real.

In the authors' dataset/ folder:

fopro train --config web_bird:16 --workdir run \
    --web WebFG496/web-bird/train --test WebFG496/web-bird/val \
    --real FGVC/CUB_200/CUB_200_2011/fewshot_16_shot.txt \
    --real-root FGVC/CUB_200/CUB_200_2011/images

It has no measured result here.
The paper's top-1: 77.79 at K=0, 78.07 at K=1 and 85.54 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    config = _paper.fine_grained("web_bird", 200, shots)
    # Two species may differ only in colour.
    config.views.weak.ops = ("random_ops_no_colour",)
    config.views.strong.update(min_area=0.8, ops=("rotate_crop", "random_ops_no_colour"))
    return config
