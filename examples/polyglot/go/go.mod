module polyglot

go 1.26

require hostler v0.0.0

replace hostler => ../../../guest-sdk/go
