spec:
  resource_group_name: apps-staging
  tags: { env: staging }
