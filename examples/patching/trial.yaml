# An overlay for patch.yaml, for a trial on the simulator: it waits seconds, and tells nobody.
waves:
  - { name: dev, bake: 2s }
  - { name: staging, bake: 2s }
rollout: { health_timeout: 3s }
notify: []
