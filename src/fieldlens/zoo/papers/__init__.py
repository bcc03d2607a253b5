"""The five papers. docs/papers says where each had to be interpreted."""

from fieldlens.zoo.papers import chestnut, mango, orange, psyllid, vegetable

PAPERS = {
    "orange": orange.PAPER,
    "chestnut": chestnut.PAPER,
    "mango": mango.PAPER,
    "psyllid": psyllid.PAPER,
    "vegetable": vegetable.PAPER,
}
