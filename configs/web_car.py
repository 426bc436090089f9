r"""FoPro on Web-Car, tested on Stanford Cars. K follows the colon; K=0 needs no --real.

In the authors' dataset/ folder:

fopro train --config web_car:16 --workdir run \
    --web WebFG496/web-car/train --test WebFG496/web-car/val \
    --real FGVC/stanford_cars/fewshot_16_shot.txt \
    --real-root FGVC/stanford_cars/cars_train

It has no measured result here.
The paper's top-1: 86.99 at K=0, 88.01 at K=1 and 91.51 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.fine_grained("web_car", 196, shots)
