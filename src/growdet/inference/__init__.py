"""From images to results: the predictor, its engines and feature cache, tiles, tracks and export."""
