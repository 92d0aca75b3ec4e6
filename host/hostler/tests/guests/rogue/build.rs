fn main() {
    // Gives the guest a table as large as an interpreter's, without the code that would take long to compile.
    println!("cargo::rustc-link-arg=--table-base=50000");
}
