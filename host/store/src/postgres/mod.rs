mod options;

pub use self::options::DatabaseOptions;
