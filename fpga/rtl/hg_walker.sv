// Lists a run's tiles: for each strip of columns, for each TILE_ROWS of rows, the whole depth. Addresses count beats.
module hg_walker (
    input logic clk,
    input logic start,
    input logic step,
    /* verilator lint_off UNUSEDSIGNAL */
    input core_pkg::job_t job,
    input core_pkg::format_t format,
    /* verilator lint_on UNUSEDSIGNAL */

    // These follow `start` or `step` by two cycles.
    output core_pkg::tile_t tile,
    output logic [57:0] activations,
    output logic [57:0] activation_scales,
    output logic [57:0] weights,
    output logic [7:0] weight_beats  // without their scales
);
    // What is left of each side, less one. The upper bits count whole tiles.
    logic [23:0] rows, columns, depth;
    logic [57:0] strip_activations, strip_weights;
    logic [25:0] strip_beats, activation_offset, scale_offset;
    logic ends_rows;

    wire [25:0] value_beats = (26'(job.last_row) + 1'b1) << format.is_wide;
    wire [57:0] next_weights = weights + 58'({weight_beats[7:2], format.has_scales, 1'b0});

    always_ff @(posedge clk) begin
        weight_beats <= format.has_nibbles ? 32 : format.is_wide ? 128 : 64;
        strip_beats <= value_beats + (format.has_scales ? 26'(job.last_row[23:3]) + 1'b1 : '0);
        activations <= strip_activations + 58'(activation_offset);
        activation_scales <= strip_activations + 58'(scale_offset);
        ends_rows <= rows[23:7] == 0;
        tile.last_row <= rows[23:7] == 0 ? rows[6:0] : '1;
        tile.last_column <= columns[23:6] == 0 ? columns[5:0] : '1;
        tile.last_depth <= depth[23:6] == 0 ? depth[5:0] : '1;
        tile.starts_depth <= depth == job.last_depth;
        tile.ends_depth <= depth[23:6] == 0;
        tile.ends_run <= rows[23:7] == 0 && columns[23:6] == 0 && depth[23:6] == 0;

        if (step) begin
            depth <= depth - 24'(core_pkg::STRIP);
            strip_activations <= strip_activations + 58'(strip_beats);
            weights <= next_weights;
        end
        if (step && tile.ends_depth && !ends_rows) begin
            rows <= rows - 24'(core_pkg::TILE_ROWS);
            activation_offset <= activation_offset + (26'(core_pkg::TILE_ROWS) << format.is_wide);
            scale_offset <= scale_offset + 26'(core_pkg::TILE_ROWS / 8);
            weights <= strip_weights;
        end
        if (step && tile.ends_depth && ends_rows) begin
            columns <= columns - 24'(core_pkg::STRIP);
            strip_weights <= next_weights;
        end

        if (start || step && tile.ends_depth) begin
            depth <= job.last_depth;
            strip_activations <= job.activations;
        end
        if (start || step && tile.ends_depth && ends_rows) begin
            rows <= job.last_row;
            activation_offset <= '0;
            scale_offset <= value_beats;
        end
        if (start) begin
            columns <= job.last_column;
            weights <= job.weights;
            strip_weights <= job.weights;
        end
    end
endmodule
