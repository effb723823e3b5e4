"""From images to results: engines, tiling and export."""
