r"""FoPro on Web-Car, tested on Stanford Cars. K follows the colon; K=0 needs no --real.

fopro train --config web_car:16 --web web-car/train --test web-car/val \
    --real fewshot_16_shot.txt --real-root cars_train --workdir run

The paper's top-1, not reproduced here: 86.99 at K=0, 88.01 at K=1 and 91.51 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.fine_grained(196, shots)
