//! Writes the JavaScript that Node needs to load a module: `bindgen MODULE DIRECTORY`.

fn main() {
    let [_, module, directory] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: bindgen MODULE DIRECTORY");
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(module).nodejs(true).unwrap().generate(directory).unwrap();
}
