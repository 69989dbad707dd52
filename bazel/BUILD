# Build rules and repository rules. This package has no targets.
