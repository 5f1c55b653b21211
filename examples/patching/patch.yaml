# One month's images, through three environments. docs/patching.md walks through it.
action: campaign
name: monthly
images:
  - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/web/versions/1.5.0
  - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/api/versions/3.2.0
waves:
  - name: dev
    scopes: [/subscriptions/00000000-0000-0000-0000-000000000001]
    tags: { env: dev }
    bake: 1h
  - name: staging
    scopes: [/subscriptions/00000000-0000-0000-0000-000000000001]
    tags: { env: [staging, uat] }
    bake: 4h
    approval: true
  - name: prod
    scopes: [/subscriptions/00000000-0000-0000-0000-000000000001]
    tags: { env: prod }
    max_sets: 2
notify:
  - { url: { env: SLACK_URL }, format: slack, on: [halted, awaiting_approval, succeeded] }
