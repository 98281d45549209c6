// Shifts a number left until its top bit is set, but by no more than `limit`: bytes in one cycle, bits in the next.
module hg_normalise #(
    parameter int BYTES = 4
) (
    input logic clk,
    input logic [1:0] enable,  // of each stage
    input logic [8*BYTES-1:0] in,
    input logic [5:0] limit,
    output logic [8*BYTES-1:0] out,
    output logic [5:0] shift
);
    // The zeros above the first one, up to `most`.
    function automatic logic [2:0] leading_zeros(input logic [7:1] bits, input logic [2:0] most);
        logic [2:0] zeros;
        zeros = bits[7] ? 0 : bits[6] ? 1 : bits[5] ? 2 : bits[4] ? 3 : bits[3] ? 4 : bits[2] ? 5 : bits[1] ? 6 : 7;
        leading_zeros = zeros < most ? zeros : most;
    endfunction

    function automatic logic [7:1] used_bytes(input logic [8*BYTES-1:0] number);
        used_bytes = '0;
        for (int i = 0; i < BYTES; i++) used_bytes[7-i] = number[8*(BYTES-1-i)+:8] != 0;
    endfunction

    logic [8*BYTES-1:0] coarse;
    logic [2:0] byte_shift, bit_limit;
    always_ff @(posedge clk) begin : stages
        logic [2:0] zeros;
        if (enable[0]) begin
            zeros = leading_zeros(used_bytes(in), limit[5:3]);
            coarse <= in << {zeros, 3'b0};
            byte_shift <= zeros;
            bit_limit <= zeros == limit[5:3] ? limit[2:0] : 3'd7;
        end
        if (enable[1]) begin
            zeros = leading_zeros(coarse[8*BYTES-1-:7], bit_limit);
            out <= coarse << zeros;
            shift <= {byte_shift, zeros};
        end
    end
endmodule
