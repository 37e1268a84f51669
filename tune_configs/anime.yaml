# For sparser ratings without times, such as Anime. The classical members make these lists.
trials: 15
validation_users: 3000
search:
  learner:
    learning_rate: {low: 0.004, high: 0.02, log: true}
    dropout: {low: 0.0, high: 0.5}
    hidden_share: {low: 0.2, high: 0.8}
    damping: {low: 0.1, high: 0.6}
  ease: &ease
    l2: {low: 30.0, high: 2000.0, log: true}
    damping: {low: 0.0, high: 0.7}
  ease-light: *ease
  als:
    l2: {low: 10.0, high: 300.0, log: true}
    confidence: {low: 1.0, high: 40.0, log: true}
  # Two ranges of power, so that the two stay different.
  neighbours:
    neighbours: &ties {low: 100, high: 500, log: true}
    power: {low: 1.0, high: 2.5}
  nearest:
    neighbours: *ties
    power: {low: 4.0, high: 8.0}
  stack:
    penalty: {low: 0.3, high: 10.0, log: true}
    hidden: [32, 64]
    steps: [600, 1500]
