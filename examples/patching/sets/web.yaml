# What is this set's own. The overlays have the rest.
spec:
  name: web
  instances: 3
  source_image_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/web/versions/1.4.0
