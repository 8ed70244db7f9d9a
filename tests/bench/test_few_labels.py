from dataclasses import replace

from codend.bench.few_labels import measure_curve
from codend.engine.bundle.architecture import Architecture
from codend.training import load_recipe


def test_both_heads_beat_chance_on_images_that_they_did_not_learn(labelled):
    few = load_recipe("few")
    recipe = replace(
        few,
        pretrained=False,
        architecture=Architecture("resnet10t", stages=1),
        preprocessing=replace(few.preprocessing, size=32),
    )
    points = list(measure_curve(labelled, counts=(20, 60), recipe=recipe))
    assert [(point.labels, point.draws) for point in points] == [(20, 3), (60, 1)]
    assert min(points[1].few, points[1].plain) > 0.4
