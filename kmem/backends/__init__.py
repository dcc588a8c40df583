"""Where models come from: the catalogue, chat endpoints, the Hub and small encoders."""
