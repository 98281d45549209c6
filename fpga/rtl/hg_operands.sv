// The double buffers of a tile's four parts. For each cycle of a pass it gives, BUFFER_CYCLES later, SIZE activations
// of one row and SIZE weights of one depth, as they lay in memory, with their scales.
module hg_operands #(
    parameter int SIZE = 16
) (
    input logic clk,
    input logic has_nibbles,
    input logic is_wide,

    input logic [3:0] write,
    input logic write_bank,
    input logic [7:0] write_beat,
    input logic [core_pkg::BEAT_BITS-1:0] write_data,

    input logic read_bank,
    input logic [6:0] row,
    input logic [5:0] column,
    input logic [5:0] depth,
    output logic [16*SIZE-1:0] activations,
    output logic [31:0] activation_scale,
    output logic [16*SIZE-1:0] weights,
    output logic [8*SIZE-1:0] weight_scales
);
    localparam int LOG_SIZE = $clog2(SIZE);

    // Each counts groups of SIZE values.
    wire [12-LOG_SIZE:0] activation_group = {row, depth[5:LOG_SIZE]};
    wire [11-LOG_SIZE:0] weight_group = {depth[5:LOG_SIZE], row[LOG_SIZE-1:0], column[5:LOG_SIZE]};
    wire unused = &{depth[LOG_SIZE-1:0], column[LOG_SIZE-1:0]};

    hg_buffer #(.BEATS(2 * core_pkg::TILE_ROWS), .GRAIN_BITS(8 * SIZE), .READ_BITS(16 * SIZE)) activation_buffer (
        .clk, .write(write[0]), .write_bank, .write_beat, .write_data, .read_bank,
        .read_grain({1'b0, activation_group} << is_wide), .read_data(activations)
    );
    hg_buffer #(.BEATS(core_pkg::TILE_ROWS / 8), .GRAIN_BITS(32), .READ_BITS(32)) activation_scale_buffer (
        .clk, .write(write[1]), .write_bank, .write_beat(write_beat[3:0]), .write_data, .read_bank,
        .read_grain({row, depth[5]}), .read_data(activation_scale)
    );
    hg_buffer #(.BEATS(2 * core_pkg::STRIP), .GRAIN_BITS(4 * SIZE), .READ_BITS(16 * SIZE)) weight_buffer (
        .clk, .write(write[2]), .write_bank, .write_beat(write_beat[6:0]), .write_data, .read_bank,
        .read_grain({2'b0, weight_group} << {is_wide, !is_wide && !has_nibbles}), .read_data(weights)
    );
    hg_buffer #(.BEATS(2), .GRAIN_BITS(8 * SIZE), .READ_BITS(8 * SIZE)) weight_scale_buffer (
        .clk, .write(write[3]), .write_bank, .write_beat(write_beat[0]), .write_data, .read_bank,
        .read_grain({depth[5], column[5:LOG_SIZE]}), .read_data(weight_scales)
    );
endmodule
