"""What the sampler sees: a posterior in collapsed or latent form, and changes of coordinates."""
