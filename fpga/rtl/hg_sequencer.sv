// Cuts a loaded tile into passes. A pass sends all of the tile's rows past SIZE x SIZE of its weights, one in each
// cycle. The weights enter during its first SIZE cycles, so passes follow each other with no gap.
module hg_sequencer #(
    parameter int SIZE = 16
) (
    input logic clk,
    input logic reset,
    /* verilator lint_off UNUSEDSIGNAL */
    input core_pkg::format_t format,
    /* verilator lint_on UNUSEDSIGNAL */

    input logic has_tile,
    input core_pkg::tile_t next_tile,
    output logic free_tile,
    input logic can_claim_results,
    output logic claim_results,

    output logic valid,
    output logic starts_pass,
    output logic [5:0] depth,  // where the pass begins in its strip
    output core_pkg::tag_t tag
);
    // A short pass lasts until its weights are in, and until its totals are back in their memory.
    localparam int LEAST_CYCLES = SIZE > 16 ? SIZE : 16;
    localparam logic [5:0] WITHIN = 6'(SIZE - 1);

    core_pkg::tile_t tile;
    logic is_active;
    logic [6:0] row;
    logic [5:0] column, next_depth;

    wire begins = !is_active && !free_tile && has_tile && (!next_tile.ends_depth || can_claim_results);
    wire ends_pass = row >= tile.last_row && row >= 7'(LEAST_CYCLES - 1);
    wire ends_columns = (column | WITHIN) >= tile.last_column;
    wire ends_strip = (next_depth | WITHIN) >= tile.last_depth;
    wire [5:0] block = format.is_float ? WITHIN : format.has_long_blocks ? 63 : 31;  // less one
    wire is_blocked = format.is_float || format.has_scales;
    wire starts_total = tile.starts_depth && (next_depth & ~block) == 0;
    wire ends_total = tile.ends_depth && ends_strip;

    assign claim_results = begins && next_tile.ends_depth;

    always_ff @(posedge clk) begin
        if (is_active) row <= ends_pass ? '0 : row + 1'b1;
        if (is_active && ends_pass) column <= ends_columns ? '0 : column + 6'(SIZE);
        if (is_active && ends_pass && ends_columns) begin
            next_depth <= ends_strip ? '0 : next_depth + 6'(SIZE);
            is_active <= !ends_strip;
        end
        if (begins) begin
            tile <= next_tile;
            is_active <= 1'b1;
        end
        free_tile <= is_active && ends_pass && ends_columns && ends_strip;

        valid <= is_active && row <= tile.last_row;
        starts_pass <= is_active && row == 0;
        depth <= next_depth;
        tag.row <= row;
        tag.column <= column;
        tag.starts_sum <= is_blocked ? (next_depth & block) == 0 : tile.starts_depth && next_depth == 0;
        tag.ends_sum <= is_blocked && (~(next_depth | WITHIN) & block) == 0 || ends_total;
        tag.starts_total <= starts_total;
        tag.ends_total <= ends_total;
        tag.ends_results <= ends_total && ends_columns && row == tile.last_row;
        tag.ends_run <= tile.ends_run;
        if (reset) {is_active, row, column, next_depth, free_tile, valid} <= '0;
    end
endmodule
