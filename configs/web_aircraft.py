r"""FoPro on Web-Aircraft, tested on FGVC-Aircraft. K follows the colon; K=0 needs no --real.

In the authors' dataset/ folder:

fopro train --config web_aircraft:16 --workdir run \
    --web WebFG496/web-aircraft/train --test WebFG496/web-aircraft/val \
    --real FGVC/aircraft/data/fewshot_16_shot.txt \
    --real-root FGVC/aircraft/fgvc-aircraft-2013b/data/images

It has no measured result here.
The paper's top-1: 79.37 at K=0, 79.87 at K=1 and 86.40 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.fine_grained("web_aircraft", 100, shots)
