# A first sweep, for a laptop and up to a few hundred thousand ratings with times.
# The presets keep their learners cheap, so this one offers them longer rows and more epochs.
# More epochs pay only with more noise: few ratings are soon learned by heart.
trials: 20
validation_users: 500
search:
  learner:
    history: [128, 200]
    views: [100, 128]
    epochs: {low: 14, high: 26}
    dropout: {low: 0.1, high: 0.35}
    input_dropout: {low: 0.1, high: 0.4}
    temperature: {low: 0.1, high: 0.2}
    learning_rate: {low: 0.004, high: 0.012, log: true}
  ease:
    l2: {low: 100.0, high: 2000.0, log: true}
    half_life: {low: 1.0, high: 20.0, log: true}
  als:
    l2: {low: 10.0, high: 200.0, log: true}
    confidence: {low: 1.0, high: 10.0, log: true}
  stack:
    penalty: {low: 1.0, high: 30.0, log: true}
    depth: [0, 1, 2]
