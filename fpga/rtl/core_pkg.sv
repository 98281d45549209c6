// What the core's modules share. fpga/core.h is the host's side of the same contract.
package core_pkg;
    localparam int BEAT_BITS = 512;
    localparam int STRIP = 64;
    localparam int TILE_ROWS = 128;  // with these the buffers of a 16 x 16 array are as deep as a block RAM
    localparam int RAM_CYCLES = 2;
    localparam int BUFFER_CYCLES = RAM_CYCLES + 1;

    // The arguments, fixed for a run. Addresses count beats.
    typedef struct packed {
        logic [57:0] activations;
        logic [57:0] weights;
        logic [57:0] results;
        logic [23:0] last_row;
        logic [23:0] last_column;
        logic [23:0] last_depth;
    } job_t;

    typedef struct packed {
        logic has_nibbles;
        logic has_scales;
        logic has_long_blocks;  // of 64, not 32
        logic is_float;
        logic is_wide;  // values have 16 bits
    } format_t;

    // Up to TILE_ROWS x STRIP activations, and the STRIP x STRIP weights that they meet.
    typedef struct packed {
        logic [6:0] last_row;
        logic [5:0] last_column;
        logic [5:0] last_depth;
        logic starts_depth;
        logic ends_depth;
        logic ends_run;
    } tile_t;

    // Travels beside a row through the array, and says what becomes of its sums.
    typedef struct packed {
        logic [6:0] row;
        logic [5:0] column;  // the first, in its strip
        logic starts_sum;    // of integers
        logic ends_sum;
        logic starts_total;  // of floats
        logic ends_total;
        logic ends_results;  // the tile of results is then whole
        logic ends_run;
    } tag_t;
    localparam int TAG_BITS = 19;
    localparam int TILE_BITS = 22;
endpackage
