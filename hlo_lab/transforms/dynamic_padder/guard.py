from hlo_lab.transforms.dynamic_padder.site import Watch as Watch
