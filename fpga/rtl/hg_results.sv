// The double buffer of results. It is written SIZE columns at a time and read by the beat, in BUFFER_CYCLES.
module hg_results #(
    parameter int SIZE = 16
) (
    input logic clk,
    input logic write,
    input logic write_bank,
    input logic [6:0] row,
    input logic [5:0] column,
    input logic [SIZE*32-1:0] results,

    input logic read_bank,
    input logic [8:0] read_beat,
    output logic [core_pkg::BEAT_BITS-1:0] read_data
);
    // A word is a beat or one write, whichever is wider.
    localparam int BEAT_BITS = core_pkg::BEAT_BITS, BEAT_COLUMNS = BEAT_BITS / 32;
    localparam int COLUMNS = SIZE > BEAT_COLUMNS ? SIZE : BEAT_COLUMNS, LOG_COLUMNS = $clog2(COLUMNS);

    logic [COLUMNS*32-1:0] word;
    for (genvar i = 0; i < COLUMNS / SIZE; i++) begin : part
        hg_ram #(SIZE * 32, 14 - LOG_COLUMNS) ram (
            .clk, .write(write && column[LOG_COLUMNS-1:0] == LOG_COLUMNS'(i * SIZE)),
            .write_address({write_bank, row, column[5:LOG_COLUMNS]}), .write_data(results),
            .read_address({read_bank, read_beat[8:LOG_COLUMNS-4]}), .read_data(word[i*SIZE*32+:SIZE*32])
        );
    end

    logic is_upper;
    hg_delay #(1, core_pkg::RAM_CYCLES) half_delay (.clk, .in(read_beat[0]), .out(is_upper));
    always_ff @(posedge clk) read_data <= is_upper ? word[COLUMNS*32-1-:BEAT_BITS] : word[BEAT_BITS-1:0];
endmodule
