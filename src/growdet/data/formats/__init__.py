"""One module for each label format. A format finds and parses; `growdet.data.cleaning` judges."""
