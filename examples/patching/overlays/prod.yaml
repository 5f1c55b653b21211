spec:
  resource_group_name: apps-prod
  tags: { env: prod }
