/* Keeps the globals' initialisers from the loader. A guest runs them before its kernel. */
SECTIONS {
    .sqekit_initialisers : ALIGN(8) {
        PROVIDE_HIDDEN(__dso_handle = .);
        QUAD(0)
        sqekit_initialisers = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
        KEEP(*(.init_array))
        sqekit_initialisers_end = .;
    }
} INSERT AFTER .data;
