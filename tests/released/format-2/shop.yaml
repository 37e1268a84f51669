repeats: true
events: {view: 1, purchase: 3}
targets: [purchase]
learner: {width: 8, hidden: 8, history: 12, negatives: 16, epochs: 2, precision: fp32}
members:
  gaussian: {prior: gaussian}
  ease: {kind: ease}
  neighbours: {kind: neighbours, neighbours: 8}
  repeat: {kind: repeat, steps: 60}
  features: {kind: features}
  trend: {kind: trend, checkpoints: 4}
stack: {steps: 40, hidden: 8, retrieved: 8, sampled: 8, shortlist: 40}
