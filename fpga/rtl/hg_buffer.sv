// Two banks that are written by the beat and read by the grain. A read takes BUFFER_CYCLES and stays inside one beat.
module hg_buffer #(
    parameter int BEATS = 64,  // of one bank
    parameter int GRAIN_BITS = 64,
    parameter int READ_BITS = 64
) (
    input logic clk,
    input logic write,
    input logic write_bank,
    input logic [$clog2(BEATS)-1:0] write_beat,
    input logic [core_pkg::BEAT_BITS-1:0] write_data,
    input logic read_bank,
    input logic [$clog2(BEATS*core_pkg::BEAT_BITS/GRAIN_BITS)-1:0] read_grain,
    output logic [READ_BITS-1:0] read_data
);
    localparam int BEAT_BITS = core_pkg::BEAT_BITS;
    localparam int PLACE_BITS = $clog2(BEAT_BITS / GRAIN_BITS);

    logic [BEAT_BITS-1:0] beat;
    hg_ram #(.BITS(BEAT_BITS), .ADDRESS_BITS(1 + $clog2(BEATS))) ram (
        .clk, .write, .write_address({write_bank, write_beat}), .write_data,
        .read_address({read_bank, read_grain[PLACE_BITS+:$clog2(BEATS)]}), .read_data(beat)
    );

    logic [PLACE_BITS-1:0] place;
    hg_delay #(.BITS(PLACE_BITS), .CYCLES(core_pkg::RAM_CYCLES)) place_delay (
        .clk, .in(read_grain[PLACE_BITS-1:0]), .out(place)
    );

    // A read of several grains is aligned, so each of them is picked from fewer places than the one before.
    for (genvar i = 0; i < READ_BITS / GRAIN_BITS; i++) begin : grain
        localparam logic [PLACE_BITS-1:0] ALIGNED = PLACE_BITS'(-(1 << $clog2(i + 1)));
        wire [PLACE_BITS-1:0] at = place & ALIGNED | PLACE_BITS'(i);
        always_ff @(posedge clk) read_data[i*GRAIN_BITS+:GRAIN_BITS] <= beat[at*GRAIN_BITS+:GRAIN_BITS];
    end
endmodule
