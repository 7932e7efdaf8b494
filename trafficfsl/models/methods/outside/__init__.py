"""Methods that are written outside the package: classifiers, torch modules and `Learner`s."""
