"""Marginal likelihoods, by one route.

A `Proposal` is shaped after the posterior. If its importance weights are even, their mean is the
integral. Otherwise `Chains` are bridged to it, and grow until the error is small. A fit brings its
own draws for both (`marginal`). A model that the user did not fit needs no fit (`variants`),
and where that is still costly, a null is bridged to its full model instead (`paired`).
"""
