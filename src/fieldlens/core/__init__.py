"""Boxes, detections, images and the plan of scale and tiles: what every other package shares."""
