"""HVDM: the hybrid autoencoder, the 3D U-Net and the pipeline that joins them."""
