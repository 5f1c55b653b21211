spec:
  resource_group_name: apps-dev
  tags: { env: dev }
