trials: 2
search:
  ease:
    l2:
      low: 10.0
      high: 1000.0
      log: true
  stack:
    depth:
    - 0
    - 1
