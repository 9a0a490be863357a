"""The node side. `daemon` puts the parts together, and a pod meets them in this order:

view, pods     what the API says of it, joined with the cgroups that `kernel` finds
values         the weights and limits that it should have
enforcement    writes those, and puts them back when they are overwritten
meter          measures what it uses, for `history` and for the three below
suppression    lowers a BE pod's quota while LS pods need the CPU
eviction       removes a tier pod under sustained pressure
reporting      the NodeReport and the metrics
"""
