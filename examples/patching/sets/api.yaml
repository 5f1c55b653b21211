# What is this set's own. The overlays have the rest.
spec:
  name: api
  instances: 2
  source_image_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/api/versions/3.1.0
