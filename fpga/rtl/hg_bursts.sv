// Drives an AXI address channel: cuts a range of beats into bursts that end at each 4 KiB boundary.
module hg_bursts (
    input logic clk,
    input logic reset,

    output logic is_idle,  // every burst has been accepted
    input logic start,     // only when idle
    input logic [57:0] first_beat,
    input logic [8:0] length,  // the beats, less one

    output logic valid,
    input logic ready,
    output logic [63:0] address,
    output logic [7:0] burst_length
);
    logic [57:0] beat;
    logic [8:0] left;  // less one
    logic has_more;

    wire [5:0] room = ~beat[5:0];  // less one
    wire fits = left <= 9'(room);

    always_ff @(posedge clk) begin
        if (ready) valid <= 1'b0;
        if (start) begin
            beat <= first_beat;
            left <= length;
            has_more <= 1'b1;
        end else if (has_more && !valid) begin
            valid <= 1'b1;
            address <= {beat, 6'b0};
            burst_length <= fits ? left[7:0] : 8'(room);
            beat <= {beat[57:6] + 1'b1, 6'b0};
            left <= left - 9'(room) - 1'b1;
            has_more <= !fits;
        end
        if (reset) {valid, has_more} <= '0;
    end

    assign is_idle = !has_more && !valid;
endmodule
