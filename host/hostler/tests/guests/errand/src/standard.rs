//! Both drafts of `wasi:keyvalue`, and `wasi:logging`.

pub mod first {
    use self::wasi::keyvalue::{atomics, batch, store};
    use self::wasi::logging::logging::{Level, log};

    wit_bindgen::generate!({
        generate_all,
        inline: "
            package errand:first;
            world first {
                import wasi:keyvalue/atomics@0.2.0-draft;
                import wasi:keyvalue/batch@0.2.0-draft;
                import wasi:logging/logging@0.1.0-draft;
            }
            package wasi:logging@0.1.0-draft {
                interface logging {
                    enum level { trace, debug, info, warn, error, critical }
                    log: func(level: level, context: string, message: string);
                }
            }
            package wasi:keyvalue@0.2.0-draft {
                interface store {
                    variant error { no-such-store, access-denied, other(string) }
                    record key-response { keys: list<string>, cursor: option<u64> }
                    open: func(name: string) -> result<bucket, error>;
                    resource bucket {
                        exists: func(key: string) -> result<bool, error>;
                        list-keys: func(cursor: option<u64>) -> result<key-response, error>;
                    }
                }
                interface atomics {
                    use store.{bucket, error};
                    increment: func(bucket: borrow<bucket>, key: string, by: u64) -> result<u64, error>;
                }
                interface batch {
                    use store.{bucket, error};
                    get-many: func(bucket: borrow<bucket>, keys: list<string>) -> result<list<option<tuple<string, list<u8>>>>, error>;
                    set-many: func(bucket: borrow<bucket>, pairs: list<tuple<string, list<u8>>>) -> result<_, error>;
                }
            }
        ",
    });

    pub fn tour() -> Result<String, store::Error> {
        log(Level::Warn, "tour", "the first draft");
        assert!(matches!(store::open("another"), Err(store::Error::NoSuchStore)));
        let bucket = store::open("default")?;
        batch::set_many(&bucket, &[("a".into(), "1".into())])?;
        let sum = atomics::increment(&bucket, "a", 4)?;
        let found = batch::get_many(&bucket, &["a".into(), "b".into()])?;
        Ok(format!("{sum} {found:?} {} {:?}", bucket.exists("b")?, bucket.list_keys(None)?.keys))
    }
}

pub mod second {
    use self::wasi::keyvalue::atomics::{self, Cas, CasError};
    use self::wasi::keyvalue::store;

    wit_bindgen::generate!({
        generate_all,
        inline: "
            package errand:second;
            world second { import wasi:keyvalue/atomics@0.2.0-draft2; }
            package wasi:keyvalue@0.2.0-draft2 {
                interface store {
                    variant error { no-such-store, access-denied, other(string) }
                    record key-response { keys: list<string>, cursor: option<string> }
                    open: func(name: string) -> result<bucket, error>;
                    resource bucket {
                        get: func(key: string) -> result<option<list<u8>>, error>;
                        set: func(key: string, value: list<u8>) -> result<_, error>;
                        delete: func(key: string) -> result<_, error>;
                        list-keys: func(cursor: option<string>) -> result<key-response, error>;
                    }
                }
                interface atomics {
                    use store.{bucket, error};
                    variant cas-error { store-error(error), cas-failed(cas) }
                    resource cas {
                        new: static func(bucket: borrow<bucket>, key: string) -> result<cas, error>;
                        current: func() -> result<option<list<u8>>, error>;
                    }
                    swap: func(cas: cas, value: list<u8>) -> result<_, cas-error>;
                }
            }
        ",
    });

    pub fn tour() -> Result<String, store::Error> {
        let bucket = store::open("")?;
        let stale = Cas::new(&bucket, "c")?;
        bucket.set("c", b"1")?;
        let Err(CasError::CasFailed(fresh)) = atomics::swap(stale, b"2") else { panic!("a stale swap won") };
        let seen = fresh.current()?;
        atomics::swap(fresh, b"3").unwrap();
        bucket.delete("a")?;
        Ok(format!("{seen:?} {:?} {:?}", bucket.get("c")?, bucket.list_keys(None)?.keys))
    }
}
